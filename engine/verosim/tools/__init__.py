"""Maintenance and inspection: integrity checks, backups, exports, CIFF, statistics and estimators."""

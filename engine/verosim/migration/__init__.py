"""Upgrades indexes of earlier formats. No other package reads them."""

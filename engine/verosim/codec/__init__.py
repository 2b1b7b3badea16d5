"""The segment format. No other package decodes it, and each module has a structure's writer and reader."""

"""Brings names, numbers, addresses and markup through a translation as they are written."""

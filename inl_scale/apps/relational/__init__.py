"""Linked tables with times: their stores, their network, pairs and recommendations."""

"""Packs the kit. This part stays in the checkout."""

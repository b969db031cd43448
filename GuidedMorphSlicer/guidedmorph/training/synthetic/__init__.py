"""Made-up pairs with known fields. Each module has `pair(seed, size)`, which gives an item for each column."""

"""Matching a finding between a CC and an MLO volume node. Points are zero-based (column, row) unless named RAS."""

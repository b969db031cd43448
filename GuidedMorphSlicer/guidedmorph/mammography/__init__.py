"""Matching a finding between the CC and MLO views of one breast."""

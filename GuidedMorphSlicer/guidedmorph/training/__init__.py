"""Training networks on a lab's own scans, and judging them."""

"""What a job found, and what can be worked out from that without a network."""

"""What `bench.serving` is made of: the servers, a client's messages, and the soak."""

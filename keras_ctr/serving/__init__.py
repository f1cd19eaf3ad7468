"""The REST client, the server's rules for a request, and a preview server that follows them."""

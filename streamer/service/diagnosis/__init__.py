"""What `streamer check` looks at. Nothing here changes anything on a server."""

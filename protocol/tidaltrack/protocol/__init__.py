"""What crosses a boundary: messages, room geometry, manifests and the client."""

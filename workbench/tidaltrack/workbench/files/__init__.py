"""The files that users bring, and the track that they take away. docs/files.md describes each form."""

"""The library's loader, and the samplers that it shares with the trainer."""

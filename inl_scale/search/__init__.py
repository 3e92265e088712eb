"""Above the trainer: fitting candidates, judging them on validation, and choosing or blending."""

"""What a launcher does in PyTorch between its launches. Heavy steps are put off as launches are."""

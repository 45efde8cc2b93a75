"""The screen: sends commands to the kernel and shows its events."""

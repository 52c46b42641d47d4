"""One module for each probe: its constants, which the controller reads, and `measure`."""

"""The public names of buffers and episodic memory."""

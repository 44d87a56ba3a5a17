"""Sources of frames: capture files and live interfaces."""

"""Attribution methods, and the engine that shares them over ranks."""

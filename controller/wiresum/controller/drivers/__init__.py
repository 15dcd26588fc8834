"""Makes real switches hold what the control plane wants, and reads them, over P4Runtime."""

"""Looking after a workspace: checking its files, retiring items and deleting what is unused."""

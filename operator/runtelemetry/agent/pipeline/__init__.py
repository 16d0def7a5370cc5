"""What every sink shares: the queue of files, the runner, the ledger and the state store."""

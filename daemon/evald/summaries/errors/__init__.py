"""The dearest errors of each window and each incident."""

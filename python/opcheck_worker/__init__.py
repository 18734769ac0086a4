"""Runs Python kernels for opcheck, over the protocol of docs/protocol.md."""

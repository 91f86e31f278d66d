"""Times kfuse beside its peers, in one run on one card. `docs/peers.md` has the method."""

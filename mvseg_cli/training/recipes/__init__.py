"""What each kind of run learns from, and with which model, loss and optimiser."""

"""The event-driven kernel for networks on a clock. `model.clocked` is the same in array code."""

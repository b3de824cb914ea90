"""What is one kind of target's alone. Each gives it through a `backend.Backend`."""

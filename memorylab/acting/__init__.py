"""How an agent meets a task: the one loop, and the ways to choose and to explore."""

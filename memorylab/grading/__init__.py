"""The truth about a task, and how an agent measures up to it. No agent sees any of this."""

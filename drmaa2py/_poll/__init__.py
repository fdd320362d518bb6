"""Following jobs: polls, the effects that they lead to, control calls, waits and callbacks."""

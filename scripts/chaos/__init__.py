"""Real processes, real faults, and a bank that keeps its own count. See docs/explanation/chaos.md."""

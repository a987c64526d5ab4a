"""What must hold before a write goes out. Each is a pure decision, with its safety argument."""

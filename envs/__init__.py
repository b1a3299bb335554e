"""Traffic: scenarios, the simulator, signal logic, sensing, rewards and classical controllers."""

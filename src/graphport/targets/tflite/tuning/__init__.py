"""Forms that XNNPACK runs faster. Each rule runs only for a device that names it."""

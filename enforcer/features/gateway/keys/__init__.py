"""Make fake keys, notice them leaking, and keep the real keys out of responses."""

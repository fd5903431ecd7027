"""Readings in, matrices out. Imports only numpy, scipy, torch and safetensors, so it runs on a bare GPU host."""

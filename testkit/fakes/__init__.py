"""Servers that stand in for what cannot run here: Google's services, and other controllers' pods."""

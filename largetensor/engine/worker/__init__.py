"""The process that calls kernels, and how it is started, called and watched."""

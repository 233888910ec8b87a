"""Every change that we make to MXNet, by purpose. Each wrapper's docstring gives its reason."""

"""From a kernel's definition to something that can be read or called."""

"""Every public call and command beside a peer or a plain script: `make bench`."""

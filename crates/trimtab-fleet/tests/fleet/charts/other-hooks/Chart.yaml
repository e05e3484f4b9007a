apiVersion: v2
name: other-hooks
description: Hooks that neither an install, an upgrade nor an uninstall runs, and one that changes an object
version: 1.0.0

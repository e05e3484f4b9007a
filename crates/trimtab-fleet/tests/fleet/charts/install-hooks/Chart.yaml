apiVersion: v2
name: install-hooks
description: Hooks before and after an install
version: 1.0.0

apiVersion: v2
name: delete-hooks
description: Hooks before and after an uninstall
version: 1.0.0

apiVersion: v2
name: upgrade-hooks
description: Hooks before and after an upgrade, with their policies of deletion
version: 1.0.0

apiVersion: v2
name: unused
description: A subchart that is switched off
version: 1.0.0

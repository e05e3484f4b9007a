apiVersion: v2
name: jobs
description: A Job that stays, and one with a time to live
version: 1.0.0

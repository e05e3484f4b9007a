apiVersion: v2
name: schema
description: A schema that allows no other values
version: 1.0.0

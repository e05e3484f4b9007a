apiVersion: v2
name: keep
description: Objects that are kept or not, when they leave the chart and when it leaves
version: 1.0.0

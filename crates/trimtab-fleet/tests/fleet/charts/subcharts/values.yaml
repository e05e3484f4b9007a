global: { colour: green }
child: { size: 3 }
unused: { enabled: false }
